"""Every setting, once. Nothing here loads torch, so that help and forms appear at once."""
