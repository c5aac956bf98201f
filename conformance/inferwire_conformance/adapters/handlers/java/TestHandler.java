import com.github.copilot.*;
import java.io.*;
import java.net.*;
import java.net.http.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import javax.net.ssl.SSLSession;

/** The Java SDK's handler under `conform`: default forwarding, plus the optional features. */
public class TestHandler extends CopilotRequestHandler {
    static final String RAISE_MESSAGE = "the request has the header x-inferwire-raise";

    static String encodeValue(String value) {
        return value == null ? "" : URLEncoder.encode(value, StandardCharsets.UTF_8).replace("+", "%20");
    }

    static Map<String, String> getIdentityHeaders(CopilotRequestContext context) {
        var headers = new HashMap<String, String>();
        headers.put("x-inferwire-session-id", context.sessionId());
        headers.put("x-inferwire-agent-id", context.agentId());
        headers.put("x-inferwire-parent-agent-id", context.parentAgentId());
        headers.put("x-inferwire-agent-invocation-id", context.agentInvocationId());
        headers.put("x-inferwire-interaction-type", context.interactionType());
        headers.values().removeIf(Objects::isNull);
        headers.replaceAll((name, value) -> encodeValue(value));
        return headers;
    }

    record FailingResponse(HttpRequest request) implements HttpResponse<InputStream> {
        public int statusCode() { return 200; }
        public HttpHeaders headers() { return HttpHeaders.of(Map.of(), (name, value) -> true); }
        public Optional<HttpResponse<InputStream>> previousResponse() { return Optional.empty(); }
        public Optional<SSLSession> sslSession() { return Optional.empty(); }
        public URI uri() { return request.uri(); }
        public HttpClient.Version version() { return HttpClient.Version.HTTP_1_1; }

        public InputStream body() {
            var data = new ByteArrayInputStream("partial".getBytes(StandardCharsets.UTF_8));
            return new SequenceInputStream(data, new InputStream() {
                public int read() { throw new IllegalStateException(RAISE_MESSAGE); }
            });
        }
    }

    @Override
    protected HttpResponse<InputStream> sendRequest(HttpRequest request, CopilotRequestContext context)
            throws Exception {
        var raise = context.headers().get("x-inferwire-raise");
        if (raise != null) {
            if (raise.contains("after-data")) return new FailingResponse(request);
            throw new IllegalStateException(RAISE_MESSAGE);
        }
        if (!context.headers().containsKey("x-inferwire-echo")) return super.sendRequest(request, context);
        var builder = HttpRequest.newBuilder(request, (name, value) -> true);
        getIdentityHeaders(context).forEach(builder::header);
        return super.sendRequest(builder.build(), context);
    }

    @Override
    protected CopilotWebSocketHandler openWebSocket(CopilotRequestContext context) throws Exception {
        if (context.headers().containsKey("x-inferwire-raise")) throw new IllegalStateException(RAISE_MESSAGE);
        if (!context.headers().containsKey("x-inferwire-echo")) return super.openWebSocket(context);
        var headers = new HashMap<>(context.headers());
        getIdentityHeaders(context).forEach((name, value) -> headers.put(name, List.of(value)));
        return new CopilotWebSocketForwarder(context.withHeaders(headers)) {
            @Override
            public void sendRequestMessage(CopilotWebSocketMessage message, CopilotRequestContext current)
                    throws Exception {
                System.err.println("inferwire-message-invocation-id: " + encodeValue(current.agentInvocationId()));
                super.sendRequestMessage(message, current);
            }
        };
    }
}
