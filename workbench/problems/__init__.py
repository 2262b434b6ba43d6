"""Reading questions and their answers from files and hub datasets."""
