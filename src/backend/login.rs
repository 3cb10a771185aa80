//! What a backend is signed in with.

use crate::domain::Billing;

/// What the backend has to sign in with. Only a model request would show that it is still valid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Login {
    Present(Option<Billing>),
    Missing,
    /// Its settings may say who pays, but the credentials are where we cannot look.
    Unseen(Option<Billing>),
}

impl Login {
    pub fn billing(self) -> Option<Billing> {
        match self {
            Self::Present(billing) | Self::Unseen(billing) => billing,
            Self::Missing => None,
        }
    }
}
