//! The Rust SDK as a provider, with its default forwarding. It connects to $INFERWIRE_RUNTIME or,
//! if that is unset, spawns $COPILOT_CLI_PATH on stdio and runs the turns that bench/stdio.py sends.

use github_copilot_sdk::copilot_request_handler::CopilotRequestHandler;
use github_copilot_sdk::{Client, ClientOptions, SessionConfig, Transport};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[cfg(feature = "test-handler")]
mod handler;

struct Forward;

impl CopilotRequestHandler for Forward {}

async fn run_turns(client: &Client) -> Result<()> {
    // Blocking reads are safe here: the SDK's tasks run on the worker threads.
    let mut lines = std::io::stdin().lines();
    let mut next_line = lines.next();
    while let Some(provider) = next_line {
        let config = SessionConfig::default()
            .with_model("bench")
            .with_streaming(true)
            .with_provider(serde_json::from_str(&provider?)?)
            .approve_all_permissions();
        let session = client.create_session(config).await?;
        println!("ready");
        let prompt = lines.next().ok_or("expected a prompt")??;
        let event = session.send_and_wait(prompt).await?.ok_or("the turn has no answer")?;
        println!("{}", event.data["content"].as_str().unwrap_or_default());
        next_line = lines.next();
        session.disconnect().await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::var("INFERWIRE_RUNTIME").ok();
    let options = ClientOptions::new().with_request_handler(Forward);
    #[cfg(feature = "test-handler")]
    let options = match std::env::var_os("INFERWIRE_TEST_HANDLER") {
        Some(_) => options.with_request_handler(handler::TestHandler),
        None => options,
    };
    let options = if let Some(address) = &address {
        let (host, port) = address.rsplit_once(':').ok_or("expected HOST:PORT")?;
        options
            // The SDK requires a program even though this transport never starts one.
            .with_program(std::env::current_exe()?)
            .with_transport(Transport::External {
                host: host.into(),
                port: port.parse()?,
                connection_token: None,
            })
    } else {
        options
            .with_program(std::path::PathBuf::from(std::env::var("COPILOT_CLI_PATH")?))
            .with_transport(Transport::Stdio)
            .with_use_logged_in_user(false)
    };
    let client = Client::start(options).await?;
    if address.is_none() {
        run_turns(&client).await?;
    }
    std::future::pending().await
}
