//! The stop between the rows of one statement, for the one run that has it.
