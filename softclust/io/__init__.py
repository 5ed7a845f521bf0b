"""Reading data from files, and saving and loading results."""
