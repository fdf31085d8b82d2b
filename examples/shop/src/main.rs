//! An example HTTP service and a load generator for it. The service is an ordinary HTTP server
//! that uses Sluice only through three calls to the sidecar API, in `server`.

mod client;
mod fault_injection;
mod load_generator;
mod server;
mod summary;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Run the shop.
    Serve(Box<server::ShopServer>),
    /// Send requests, and count the responses by status, version and pod.
    Visit(load_generator::LoadGenerator),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Serve(server) => server.run().await,
        Command::Visit(generator) => generator.run().await,
    }
}
