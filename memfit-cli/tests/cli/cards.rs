//! What people type for a card.
