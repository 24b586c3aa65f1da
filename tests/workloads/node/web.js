// Usage: node web.js SECONDS. An Express server, under load from a child process.

const { fork } = require("node:child_process");
const http = require("node:http");

const CONNECTIONS = 8;

/** @param {string} seconds */
function serve(seconds) {
  const express = require(require.resolve("express"));
  const app = express().use(express.json());
  /** @type {(request: any, response: any) => void} */
  const total = ({ body, params }, response) => {
    /** @type {{ price: number }[]} */
    const items = body.items;
    response.json({ id: params.id, items: items.sort((a, b) => a.price - b.price) });
  };
  app.post("/orders/:id", total);
  const server = app.listen(0, "127.0.0.1", () => {
    const client = fork(__filename, [seconds, server.address().port], { execArgv: [] });
    client.on("exit", () => server.close());
  });
}

/**
 * @param {number} end
 * @param {string} port
 */
function ask(end, port) {
  const items = Array.from({ length: 50 }, (_, i) => ({ name: `item ${i}`, price: (i * 37) % 50 }));
  const headers = { "content-type": "application/json" };
  const options = { host: "127.0.0.1", port, method: "POST", path: "/orders/7", headers };
  const next = () => Date.now() < end && ask(end, port);
  const request = http.request(options, (response) => response.resume().on("end", next));
  request.end(JSON.stringify({ items }));
}

const [seconds, port] = process.argv.slice(2);
if (port === undefined) serve(seconds);
else for (let i = 0; i < CONNECTIONS; i++) ask(Date.now() + 1000 * Number(seconds), port);
