"""What a window shows and can be told to do, with no Qt."""
