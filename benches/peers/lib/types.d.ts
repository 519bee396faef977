interface Job {
  id: string;
  /** The script that the world's model follows, such as `job=j1 steps=20 gate=2`. */
  prompt: string;
}

/** What a driver's `start` gives. */
interface Peer {
  /** Runs a job, and gives its final text. */
  run(job: Job): Promise<string>;
  /** Starts a job that will pause. */
  submit(job: Job): Promise<unknown>;
  decide(id: string, decision: "approve"): Promise<unknown>;
  /** The ids of the jobs that wait for approval. */
  pending(): Promise<string[]>;
  storedBytes(): number;
  /** The database's own running totals. */
  counters?(): Record<string, number>;
}

/** What a driver's `start` gets. It may use the ports from `port + 1` to `port + 9`. */
interface Setting {
  /** What its `install` gave. */
  installed: Record<string, string>;
  /** The words after the first in the peer's name. */
  variants: string[];
  world: string;
  port: number;
  folder: string;
  processes: import("./processes.js").Processes;
}

/** What a workload gets. */
interface Bench {
  peer: Peer;
  jobs: import("./jobs.js").Jobs;
  /** The peer's. */
  processes: import("./processes.js").Processes;
  /** The world's. */
  outside: import("./processes.js").Processes;
  folder: string;
}

interface Entry {
  tool: string;
  /** In milliseconds, by the machine's monotonic clock. */
  time: number;
}

interface ToolCall {
  id: string;
  type?: string;
  function: { name: string; arguments: string };
}

interface Message {
  role: string;
  content: string | null;
  tool_calls?: ToolCall[];
  tool_call_id?: string;
}
