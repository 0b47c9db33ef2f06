//! Turns an agent file into valid settings, or into every problem that it has.
