//! Rate, concurrency and stock limits, counted in this process or in Redis. The crate has no knowledge
//! of HTTP responses: it takes [`LimitRequest`]s, and returns a [`ReservationSet`] or a [`LimitRejection`].
//!
//! 1. A process has one [`Limiter`], and one [`RuleSet`] for each `RateLimit`.
//! 2. The caller adds a [`LimitRequest`] to an [`AdmissionRequest`] for each rule that applies.
//! 3. [`AdmissionRequest::reserve_all`] reserves the tokens and permits of all of those rules, or of none.
//! 4. [`ReservationSet::reserve_stock`] reserves stock, through the caller's [`StockBackend`].
//! 5. [`ReservationSet::commit`] makes the reservations permanent. Dropping the set rolls them back.
//!
//! Each module depends only on those that are listed before it:
//!
//! | Module | Contents |
//! |---|---|
//! | `clock`, `counter` | Time, counter ids and decisions |
//! | `algorithm` | The arithmetic of each rate algorithm, and its registration |
//! | `local_store` | Rate counters in this process |
//! | `wait_queue` | FIFO queues of the requests that wait for tokens or permits |
//! | `in_flight`, `rule_state` | The state of one rule that outlives a policy update |
//! | `concurrency` | Concurrency permits |
//! | `redis_store` | Counters in Redis: token leases, batches and the connection task |
//! | `limiter`, `rule_set` | The state of the process, and of one `RateLimit` |
//! | `request`, `stock` | The caller's input and output types |
//! | `reservation` | One rule's reservation for one request |
//! | `admission` | The order in which a request's reservations are made |

mod admission;
mod algorithm;
mod clock;
mod concurrency;
mod counter;
#[cfg(test)]
mod fixtures;
mod in_flight;
mod limiter;
mod local_store;
mod redis_store;
mod request;
mod reservation;
mod rule_set;
mod rule_state;
mod stock;
mod wait_queue;

pub use admission::{AdmissionRequest, CommittedReservations, ReservationSet, StockShortage};
pub use clock::Micros;
pub use concurrency::ConcurrencyPermit;
pub use counter::CounterStatus;
pub use limiter::{Limiter, LimiterStatistics};
pub use request::{AppliedRule, LimitRejection, LimitRequest, RejectionReason, RuleStatus};
pub use rule_set::{RuleSet, RuleSetConfig};
pub use rule_state::DecisionCounts;
pub use stock::{StockBackend, StockLevel, StockRequest, StockResult};
