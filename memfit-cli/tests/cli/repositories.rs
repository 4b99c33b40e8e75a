//! Repositories and folders whose files could mislead.
