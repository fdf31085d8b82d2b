//! The counters of `Stock` rules, in a ledger. The ledger stores the units sold, so a crash can only
//! leave units unsold.

mod reservation;
mod shortage_cache;
mod store;

pub use reservation::StockReservation;
pub use store::{StockAdjustment, StockStore};
