"""Files become cubes, slides and cohorts."""
