"""What replay knows of each library, one file for each."""
