"""What replay knows of each framework, one file for each. `adapter` is the interface, `registry` the list."""
