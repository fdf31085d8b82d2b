//! `sluice stock` and `sluice ledger`. They call a sidecar, which has the ledger's address and
//! credentials.

use clap::{Args, Subcommand};
use serde_json::json;
use sluice_crds::Kind;
use sluice_protocol::api::endpoints::{READ_STOCK, REFUND_STOCK, RESET_LEDGER, RESTOCK, SET_SOLD};
use sluice_protocol::api::{Endpoint, KeyParam, ResetLedgerRequest, StockRequest, StockResponse};

use super::{CommandError, GlobalArgs};
use crate::api_client::{ResourceRef, SidecarClient, SidecarTargetArgs, call_with_timeout};
use crate::output::render_table;

#[derive(Subcommand)]
pub(super) enum StockCommand {
    /// Show the numbers of sold and remaining units.
    Show(StockKeyArgs),
    /// Return sold units to the stock.
    Refund(StockChangeArgs),
    /// Add units on top of the rule's limit.
    Restock(StockChangeArgs),
    /// Overwrite the number of sold units, for example after the ledger has lost data.
    Set {
        #[command(flatten)]
        change: StockChangeArgs,
        /// The total number of units added by restocking. If omitted, the total is unchanged.
        #[arg(long)]
        added: Option<u32>,
    },
}

/// The arguments that identify one stock counter.
#[derive(Args)]
pub(super) struct StockKeyArgs {
    /// The name of a RateLimit.
    resource: String,
    /// The name of a Stock rule in that RateLimit.
    rule: String,
    /// One value for each part of the rule's key.
    key: Vec<String>,
    #[command(flatten)]
    target: SidecarTargetArgs,
}

/// The arguments of a change to one stock counter.
#[derive(Args)]
pub(super) struct StockChangeArgs {
    #[command(flatten)]
    counter: StockKeyArgs,
    /// The number of units.
    #[arg(long)]
    amount: u32,
    /// An idempotency key. For one week, repeating the command with the same id changes nothing.
    #[arg(long)]
    id: Option<String>,
}

#[derive(Subcommand)]
pub(super) enum LedgerCommand {
    /// Put a ledger that has lost data back in service, with its current contents.
    ///
    /// Run `sluice stock set` first. Otherwise the units whose sale was lost are sold again.
    Reset {
        /// The name of a RateLimit or, with --route, of a DistributedLock.
        resource: String,
        /// The name of a once route.
        #[arg(long)]
        route: Option<String>,
        #[command(flatten)]
        target: SidecarTargetArgs,
    },
}

impl StockKeyArgs {
    fn to_request(&self) -> StockRequest {
        StockRequest { key: Some(KeyParam::Parts(self.key.clone())), ..StockRequest::default() }
    }
}

impl StockChangeArgs {
    fn to_request(&self) -> StockRequest {
        StockRequest {
            amount: Some(self.amount),
            idempotency_key: self.id.clone(),
            ..self.counter.to_request()
        }
    }
}

pub(super) async fn run_stock_command(
    globals: &GlobalArgs,
    command: StockCommand,
) -> Result<(), CommandError> {
    match command {
        StockCommand::Show(counter) => {
            send_stock_request(globals, &READ_STOCK, &counter, counter.to_request()).await
        }
        StockCommand::Refund(change) => {
            send_stock_request(globals, &REFUND_STOCK, &change.counter, change.to_request()).await
        }
        StockCommand::Restock(change) => {
            send_stock_request(globals, &RESTOCK, &change.counter, change.to_request()).await
        }
        StockCommand::Set { change, added } => {
            let request = StockRequest { added, ..change.to_request() };
            send_stock_request(globals, &SET_SOLD, &change.counter, request).await
        }
    }
}

/// Sends `request`, and prints the resulting state of the counter.
async fn send_stock_request(
    globals: &GlobalArgs,
    endpoint: &Endpoint<StockRequest, StockResponse>,
    counter: &StockKeyArgs,
    request: StockRequest,
) -> Result<(), CommandError> {
    let resource = ResourceRef { kind: Kind::RateLimit, name: &counter.resource };
    let sidecar = select_sidecar(globals, &counter.target, resource).await?;
    let path_arguments = [counter.resource.as_str(), &counter.rule];
    let stock = call_with_timeout(async {
        sidecar.send_request(endpoint, &path_arguments, &request).await?.read_json().await
    })
    .await?;
    // A `Value` prints its keys in alphabetical order.
    globals.output.print_value(&json!(stock), || {
        let counts = [stock.limit.into(), stock.added, stock.sold, stock.remaining];
        let row = counts.map(|count| count.to_string());
        render_table(["LIMIT", "ADDED", "SOLD", "REMAINING"], [row])
    })?;
    Ok(())
}

pub(super) async fn run_ledger_command(
    globals: &GlobalArgs,
    command: LedgerCommand,
) -> Result<(), CommandError> {
    let LedgerCommand::Reset { resource, route, target } = command;
    let kind = if route.is_some() { Kind::DistributedLock } else { Kind::RateLimit };
    let sidecar = select_sidecar(globals, &target, ResourceRef { kind, name: &resource }).await?;
    let request = ResetLedgerRequest { route };
    let result = call_with_timeout(async {
        sidecar.send_request(&RESET_LEDGER, &[&resource], &request).await?.read_json().await
    })
    .await?;
    let summary = if result.had_data_loss { "reopened" } else { "had lost no data" };
    globals.output.print_value(&result, || format!("{resource} {summary}\n"))?;
    Ok(())
}

/// Returns one sidecar of `resource`. A failed request is not retried on another one, because a
/// request that got no response may still have been executed.
async fn select_sidecar(
    globals: &GlobalArgs,
    target: &SidecarTargetArgs,
    resource: ResourceRef<'_>,
) -> Result<SidecarClient, CommandError> {
    let sidecars = target.find_sidecars(&globals.cluster, Some(resource)).await?;
    sidecars.into_iter().next().ok_or_else(|| CommandError::NoSidecar {
        kind: resource.kind,
        name: resource.name.to_owned(),
    })
}
