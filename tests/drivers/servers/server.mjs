// Prints its HTTP and HTTPS ports. server.go serves the same paths.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import zlib from "node:zlib";

let release;

const paths = {
  async "/echo"(request, response) {
    const body = Buffer.concat(await request.toArray());
    if (request.headers["x-hints"]) response.writeEarlyHints({ link: "</a>; rel=preload" });
    response.writeHead(200, { "set-cookie": ["a=1", "b=2"], trailer: "x-done" });
    response.addTrailers({ "x-done": "yes" });
    response.end(body);
  },
  "/events"(request, response) {
    response.writeHead(200, { "content-type": "text/event-stream", "content-encoding": "gzip" });
    const gzip = zlib.createGzip({ flush: zlib.constants.Z_SYNC_FLUSH });
    gzip.pipe(response);
    gzip.write("data: é\n\n");
    release = () => gzip.end("data: [DONE]\n\n");
  },
  "/release"(request, response) {
    release();
    response.writeHead(204).end();
  },
  "/moved": (request, response) => response.writeHead(307, { location: "/echo" }).end(),
  "/refuse": (request, response) => response.writeHead(413).end("too large"),
  "/abort": (request, response) => response.write("half", () => response.destroy()),
  "/client": (request, response) => response.end(String(request.socket.remotePort)),
};

const pem = readFileSync(process.argv[2]);
const serve = (request, response) => paths[request.url](request, response);
for (const server of [http.createServer(serve), https.createServer({ key: pem, cert: pem }, serve)]) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  console.log(String(server.address().port));
}
