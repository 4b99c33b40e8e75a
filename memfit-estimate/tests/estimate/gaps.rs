//! Config fields and formats that change memory: each is modelled, or named as a gap.
