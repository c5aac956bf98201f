import com.fasterxml.jackson.databind.ObjectMapper;
import com.github.copilot.CopilotClient;
import com.github.copilot.CopilotRequestHandler;
import com.github.copilot.CopilotSession;
import com.github.copilot.rpc.CopilotClientOptions;
import com.github.copilot.rpc.PermissionHandler;
import com.github.copilot.rpc.ProviderConfig;
import com.github.copilot.rpc.SessionConfig;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/**
 * The Java SDK as a provider, with its default forwarding. It connects to $INFERWIRE_RUNTIME or,
 * if that is unset, spawns $COPILOT_CLI_PATH on stdio and runs the turns that bench/stdio.py sends.
 */
public class Provider {
    public static void main(String[] args) throws Exception {
        var address = System.getenv("INFERWIRE_RUNTIME");
        var handler = System.getenv("INFERWIRE_TEST_HANDLER") == null
                ? new CopilotRequestHandler()
                : (CopilotRequestHandler) Class.forName("TestHandler").getConstructor().newInstance();
        var options = new CopilotClientOptions().setRequestHandler(handler);
        if (address != null) {
            options.setCliUrl(address);
        } else {
            options.setCliPath(System.getenv("COPILOT_CLI_PATH")).setUseLoggedInUser(false);
        }
        try (var client = new CopilotClient(options)) {
            client.start().get();
            if (address == null) {
                runTurns(client);
            }
            Thread.currentThread().join();
        }
    }

    private static void runTurns(CopilotClient client) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var mapper = new ObjectMapper();
        CopilotSession session = null;
        for (String line; (line = input.readLine()) != null;) {
            var reply = "ready";
            if (line.startsWith("{")) {
                if (session != null) {
                    session.close();
                }
                var config = new SessionConfig().setModel("bench").setStreaming(true)
                        .setProvider(mapper.readValue(line, ProviderConfig.class))
                        .setOnPermissionRequest(PermissionHandler.APPROVE_ALL);
                session = client.createSession(config).get();
            } else {
                reply = session.sendAndWait(line).get().getData().content();
            }
            System.out.writeBytes((reply + "\n").getBytes(StandardCharsets.UTF_8));
            System.out.flush();
        }
    }
}
