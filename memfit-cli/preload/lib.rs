//! The library that is preloaded into every process of a trial.
