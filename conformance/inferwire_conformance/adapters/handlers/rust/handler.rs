//! The Rust SDK's handler under `conform`: default forwarding, plus the optional features.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use github_copilot_sdk::copilot_request_handler::*;
use http::HeaderMap;

const RAISE_MESSAGE: &str = "the request has the header x-inferwire-raise";

fn encode_value(value: &str) -> String {
    percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC)
        .to_string()
        .replace("%2D", "-")
}

fn add_identity_headers(context: &CopilotRequestContext, headers: &mut HeaderMap) {
    for (name, value) in [
        ("x-inferwire-session-id", &context.session_id),
        ("x-inferwire-agent-id", &context.agent_id),
        ("x-inferwire-parent-agent-id", &context.parent_agent_id),
        ("x-inferwire-agent-invocation-id", &context.agent_invocation_id),
        ("x-inferwire-interaction-type", &context.interaction_type),
    ] {
        if let Some(value) = value {
            headers.insert(name, encode_value(value).parse().unwrap());
        }
    }
}

pub struct TestHandler;

#[async_trait::async_trait]
impl CopilotRequestHandler for TestHandler {
    async fn send_request(
        &self,
        mut request: CopilotHttpRequest,
        context: &CopilotRequestContext,
    ) -> Result<CopilotHttpResponse, CopilotRequestError> {
        if let Some(raise) = context.headers.get("x-inferwire-raise") {
            assert!(raise == "after-data", "{RAISE_MESSAGE}");
            let body = stream::iter([Ok("partial".into())])
                .chain(stream::poll_fn(|_| panic!("{RAISE_MESSAGE}")));
            return Ok(CopilotHttpResponse::new(200, None, HeaderMap::new(), Box::pin(body)));
        }
        if context.headers.contains_key("x-inferwire-echo") {
            add_identity_headers(context, &mut request.headers);
        }
        super::Forward.send_request(request, context).await
    }

    async fn open_websocket(
        &self,
        context: &CopilotRequestContext,
        response: CopilotWebSocketResponse,
    ) -> Result<Box<dyn CopilotWebSocketHandler>, CopilotRequestError> {
        assert!(!context.headers.contains_key("x-inferwire-raise"), "{RAISE_MESSAGE}");
        if !context.headers.contains_key("x-inferwire-echo") {
            return super::Forward.open_websocket(context, response).await;
        }
        let mut headers = context.headers.clone();
        add_identity_headers(context, &mut headers);
        let forwarder = CopilotWebSocketForwarder::builder(context.url.clone(), headers)
            .on_send_request_message_with_context(Arc::new(|message, context| {
                let value = encode_value(context.agent_invocation_id.as_deref().unwrap_or(""));
                eprintln!("inferwire-message-invocation-id: {value}");
                Some(message)
            }))
            .connect(response)
            .await?;
        Ok(Box::new(forwarder))
    }
}
