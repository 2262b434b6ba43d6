"""Work that the app starts, in other processes. Its state is in files, so any tab can watch."""
