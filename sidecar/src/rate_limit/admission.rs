//! The admission of one request by every `RateLimit`.

use std::sync::Arc;

use sluice_crds::Mode;
use sluice_limiter::{
    AdmissionRequest, CommittedReservations, ConcurrencyPermit, LimitRejection, LimitRequest,
    ReservationSet, StockShortage,
};
use sluice_policy::request::{KeyDigest, RequestView};

use super::evaluation::add_limit_requests;
use super::headers::RateLimitHeaders;
use super::rejection::Rejection;
use super::resource::RateLimitState;
use super::stock_backend::LedgerStockBackend;
use crate::stock::StockReservation;

/// A request that every rate and concurrency rule has admitted. Dropping it before it is committed rolls
/// its reservations back.
pub struct Admission<'a> {
    reservations: ReservationSet<'a>,
    stock_backend: LedgerStockBackend<'a>,
}

/// The result of [`Admission::commit`].
pub struct CommittedAdmission<'a> {
    /// The headers of the rule that has the least remaining.
    pub headers: Option<RateLimitHeaders<'a>>,
    /// The permits, which must be held until the response has ended.
    pub permits: Vec<ConcurrencyPermit>,
}

/// A call of the API that consumes tokens or stock from one rule.
pub struct TokenRequest {
    pub rule_index: usize,
    pub key: KeyDigest,
    pub cost: u32,
    pub max_wait: sluice_crds::Duration,
}

/// Reserves the tokens and permits of every rule that applies to `request`, or of none.
pub async fn reserve_limits<'a>(
    resources: &'a [Arc<RateLimitState>],
    request: &RequestView<'_>,
) -> Result<Admission<'a>, Box<Rejection<'a>>> {
    let mut admission = AdmissionRequest::default();
    for resource in resources {
        let previous_len = admission.len();
        if let Err(problem) = add_limit_requests(&mut admission, resource, request).await {
            if resource.rule_set.is_enforced() {
                return Err(problem.into());
            }
            admission.truncate(previous_len);
        }
    }
    Admission::from_result(admission.reserve_all().await, resources)
}

/// Reserves and commits `request`, including its stock. Returns no headers if no counter was read.
pub async fn acquire_tokens(
    resource: &Arc<RateLimitState>,
    request: TokenRequest,
) -> Result<Option<RateLimitHeaders<'_>>, Box<Rejection<'_>>> {
    if resource.policy().mode == Mode::Disabled {
        return Ok(None);
    }
    let TokenRequest { rule_index, key, cost, max_wait } = request;
    let rule_set = &resource.rule_set;
    let mut admission_request = AdmissionRequest::default();
    admission_request.add_request(&LimitRequest { rule_set, rule_index, key, cost, max_wait });
    let resources = std::slice::from_ref(resource);
    let mut admission = Admission::from_result(admission_request.reserve_all().await, resources)?;
    if admission.needs_stock() {
        admission.reserve_stock().await?.into_iter().for_each(StockReservation::commit);
    }
    Ok(admission.commit().headers)
}

impl<'a> Admission<'a> {
    fn from_result(
        result: Result<ReservationSet<'a>, LimitRejection<'a>>,
        resources: &'a [Arc<RateLimitState>],
    ) -> Result<Self, Box<Rejection<'a>>> {
        let stock_backend = LedgerStockBackend::new(resources);
        match result {
            Ok(reservations) => Ok(Self { reservations, stock_backend }),
            Err(rejection) => Err(Rejection::from_limit(&rejection, stock_backend)),
        }
    }

    /// Returns whether [`Self::reserve_stock`] must be called before [`Self::commit`].
    pub fn needs_stock(&self) -> bool {
        self.reservations.needs_stock()
    }

    /// Returns whether the request holds a permit of a `Concurrency` rule.
    pub fn has_permits(&self) -> bool {
        self.reservations.has_permits()
    }

    /// Returns the shortage for which [`Self::reserve_stock`] would reject the request, if that is known
    /// with no call to the ledger. It counts no rejection.
    pub fn find_cached_shortage(&self) -> Option<StockShortage> {
        self.reservations.find_cached_shortage(&self.stock_backend)
    }

    /// Rejects the request for a `shortage` from [`Self::find_cached_shortage`].
    pub fn reject_for_shortage(&mut self, shortage: StockShortage) -> Box<Rejection<'a>> {
        Rejection::from_limit(&self.reservations.reject_for_shortage(shortage), self.stock_backend)
    }

    /// Reserves the units of every `Stock` rule that applies, or of none.
    pub async fn reserve_stock(&mut self) -> Result<Vec<StockReservation>, Box<Rejection<'a>>> {
        let result = self.reservations.reserve_stock(&self.stock_backend).await;
        result.map_err(|rejection| Rejection::from_limit(&rejection, self.stock_backend))
    }

    /// Makes the reservations permanent, because the request proceeds.
    pub fn commit(self) -> CommittedAdmission<'a> {
        let CommittedReservations { strictest_status, permits } = self.reservations.commit();
        CommittedAdmission { headers: strictest_status.map(RateLimitHeaders::new), permits }
    }
}
