// SIGTERM and Ctrl-C.

const draining = new Set<() => Promise<void>>();

function drainAndDie(): void {
  // A program that handles the signal itself closes its clients when it is ready to.
  if (process.listenerCount("SIGTERM") > 1) return;
  // A second signal ends the program at once.
  process.off("SIGTERM", drainAndDie);
  void Promise.allSettled([...draining].map((drain) => drain())).then(() => process.kill(process.pid, "SIGTERM"));
}

/** Unless the program handles SIGTERM itself, it still dies of that, but after `drain`. Gives what undoes this. */
export function drainOnSigterm(drain: () => Promise<void>): () => void {
  // First, since a `once` listener is gone by the time that the next is called.
  if (draining.size === 0) process.prependListener("SIGTERM", drainAndDie);
  draining.add(drain);
  return () => {
    draining.delete(drain);
    if (draining.size === 0) process.off("SIGTERM", drainAndDie);
  };
}

/** Calls `stop` at the first SIGTERM or SIGINT. Gives what undoes this. */
export function onStop(stop: () => void): () => void {
  const undo = () => void process.off("SIGTERM", handle).off("SIGINT", handle);
  const handle = () => (undo(), stop());
  process.on("SIGTERM", handle).on("SIGINT", handle);
  return undo;
}
