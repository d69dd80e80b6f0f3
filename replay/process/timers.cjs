// Loaded into a Node child of a faulted replay, so that its back-off and its deadlines take no real time.
// Timers run as usual until replay lets this process skip: clock.py says when, and how far.
"use strict";

const { AsyncResource } = require("node:async_hooks");
const channels = require("node:diagnostics_channel");
const net = require("node:net");
const timers = require("node:timers");
const promises = require("node:timers/promises");
const { promisify } = require("node:util");

const real = { ...timers, now: performance.now.bind(performance), sleep: promises.setTimeout };
const pending = new Set();
const numbered = new Map();
let skipped = 0;
const now = () => real.now() + skipped;

// Timers

class Timeout {
  #call;
  #handle;
  #keepsAlive = true;
  #number;

  constructor(callback, delay, args, repeats) {
    const context = new AsyncResource("Timeout");
    this.#call = () => context.runInAsyncScope(callback, this, ...args);
    this.delay = delay >= 1 && delay < 2 ** 31 ? Number(delay) : 1;
    this.repeats = repeats;
    this.refresh();
  }

  refresh() {
    if (this.#call) {
      this.due = now() + this.delay;
      pending.add(this);
      this.arm();
    }
    return this;
  }

  arm() {
    real.clearTimeout(this.#handle);
    this.#handle = real.setTimeout(() => this.fire(), Math.max(1, Math.ceil(this.due - now())));
    if (!this.#keepsAlive) this.#handle.unref();
  }

  fire() {
    if (!pending.delete(this)) return;
    real.clearTimeout(this.#handle);
    if (this.repeats) this.refresh();
    this.#call();
  }

  close() {
    real.clearTimeout(this.#handle);
    pending.delete(this);
    numbered.delete(this.#number);
    this.#call = null;
    return this;
  }

  ref() {
    this.#keepsAlive = true;
    this.#handle.ref();
    return this;
  }

  unref() {
    this.#keepsAlive = false;
    this.#handle.unref();
    return this;
  }

  hasRef() {
    return this.#keepsAlive;
  }

  [Symbol.toPrimitive]() {
    this.#number ??= String(Number(this.#handle));
    numbered.set(this.#number, this);
    return Number(this.#number);
  }

  [Symbol.dispose]() {
    this.close();
  }
}

const starter = (repeats) => (callback, delay, ...args) =>
  typeof callback === "function" ? new Timeout(callback, delay, args, repeats) : real.setTimeout(callback);

function clear(timer) {
  const ours = timer instanceof Timeout ? timer : typeof timer !== "object" && numbered.get(String(timer));
  if (ours) ours.close();
  else real.clearTimeout(timer);
}

function sleep(delay, value, { signal, ref = true } = {}) {
  // With a signal that has fired, Node's own sleep gives Node's own error.
  if (signal?.aborted) return real.sleep(0, value, { signal });
  return new Promise((resolve) => {
    const abort = () => (timer.close(), resolve(sleep(0, value, { signal })));
    const timer = new Timeout(() => (signal?.removeEventListener("abort", abort), resolve(value)), delay, [], false);
    if (!ref) timer.unref();
    signal?.addEventListener("abort", abort, { once: true });
  });
}

for (const home of [globalThis, timers]) {
  home.setTimeout = Object.assign(starter(false), { [promisify.custom]: sleep });
  home.setInterval = starter(true);
  home.clearTimeout = home.clearInterval = clear;
}
promises.setTimeout = sleep;
require("node:module").syncBuiltinESMExports();

AbortSignal.timeout = (delay) => {
  const controller = new AbortController();
  const abort = () => controller.abort(new DOMException("The operation was aborted due to timeout", "TimeoutError"));
  new Timeout(abort, delay, [], false).unref();
  return controller.signal;
};

// A socket's own timer is out of reach, so a second one notices the silence that was skipped.
const silences = new WeakMap();
const setSocketTimeout = net.Socket.prototype.setTimeout;
net.Socket.prototype.setTimeout = function (delay, ...rest) {
  silences.get(this)?.close();
  const moved = () => this.bytesRead + this.bytesWritten;
  const watch = (bytes, skippedThen) => {
    const check = () => {
      if (this.destroyed) return;
      if (moved() === bytes && skipped > skippedThen) this.emit("timeout");
      else watch(moved(), skipped);
    };
    silences.set(this, new Timeout(check, delay, [], false).unref());
  };
  if (delay > 0 && delay < 2 ** 31) watch(moved(), skipped);
  return setSocketTimeout.call(this, delay, ...rest);
};

// Clocks

const dateNow = Date.now;
const nanoseconds = process.hrtime.bigint;
Date.now = () => dateNow() + Math.round(skipped);
globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
  construct: (date, args, kind) => Reflect.construct(date, args.length ? args : [date.now()], kind),
});
performance.now = now;
const bigint = () => nanoseconds() + BigInt(Math.round(skipped * 1e6));
process.hrtime = Object.assign(([seconds, rest] = [0, 0]) => {
  const since = bigint() - BigInt(seconds) * 1000000000n - BigInt(rest);
  return [Number(since / 1000000000n), Number(since % 1000000000n)];
}, { bigint });

// Skipping

// A process that was started after the first call is a tool at work. An earlier one is a server.
const working = new Set();
const keepingAlive = () => [...pending].filter((timer) => timer.hasRef()).length;

function whenIdle(quietMs, then) {
  const before = process.cpuUsage();
  const check = () => {
    const { user, system } = process.cpuUsage(before);
    const active = process.getActiveResourcesInfo();
    const waitsForIo = active.some((kind) => /Req|Connect|Write|Immediate/.test(kind));
    // A timer that is not ours can't be moved, and may be the very deadline that is looked for.
    const allOurs = active.filter((kind) => kind === "Timeout").length <= keepingAlive();
    then(user + system < 500 * quietMs && !waitsForIo && allOurs && working.size === 0);
  };
  real.setTimeout(check, quietMs).unref();
}

// It stops at the first timer that does not start itself again, since that one sets something going.
function skip(mostMs, report) {
  const end = skipped + mostMs;
  const advance = (ms) => {
    skipped += ms;
    report(ms);
  };
  const finish = (how) => {
    for (const timer of pending) timer.arm();
    report(how);
  };
  const step = () => {
    let next;
    for (const timer of pending) if (!next || timer.due < next.due) next = timer;
    const wait = next ? Math.max(0, next.due - now()) : Infinity;
    if (skipped + wait > end) {
      advance(end - skipped);
      return finish("slept");
    }
    advance(wait);
    const timersBefore = new Set(pending);
    real.setImmediate(() => next.fire());
    real.setImmediate(() => {
      const isTick = pending.has(next) && [...pending].every((timer) => timersBefore.has(timer));
      if (isTick) step();
      else finish("woke");
    });
  };
  step();
}

const address = new URL(process.env.REPLAY_CLOCK ?? "http://127.0.0.1:1");
const connect = net.Socket.prototype.connect;
let link;

function follow() {
  channels.subscribe("child_process", ({ process: child }) => {
    working.add(child);
    child.once("exit", () => working.delete(child)).once("close", () => working.delete(child));
  });
  link = connect.call(new net.Socket(), { host: address.hostname, port: address.port, noDelay: true });
  link.on("error", () => {}).unref();
  link.write(`GET ${address.pathname} HTTP/1.1\r\nhost: replay\r\n\r\n`);
  const report = (news) => link.write(`${news}\n`);
  link.on("data", (order) => {
    const [mostMs, quietMs, held] = String(order).trim().split(" ").map(Number);
    if (!mostMs) return;
    whenIdle(quietMs, (idle) => {
      if (idle && (held || keepingAlive())) skip(mostMs, report);
      else report("busy");
    });
  });
}

// Only a process that calls replay itself is the one whose waits count.
net.Socket.prototype.connect = function (...args) {
  this.once("connect", () => link || (this.remotePort === Number(address.port) && follow()));
  return connect.apply(this, args);
};
