//! `memfit diagnose`, on logs and on what schedulers say.
