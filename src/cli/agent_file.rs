//! The AGENT argument: an agent file, or the name of an installed one.
