//! The simulated plant and the examples.
