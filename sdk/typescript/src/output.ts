// A run's answer as a typed value.

import type { StandardSchemaV1 } from "@standard-schema/spec";

import { FermataError } from "./errors.js";
import { parseExactly, writeExactly } from "./json.js";
import { describe, jsonSchemaOf } from "./schema.js";
import type * as wire from "./wire.js";

/** A Standard Schema that gives a JSON Schema, or a JSON Schema itself. */
export type Output<T = unknown> = StandardSchemaV1<unknown, T> | { [keyword: string]: unknown; "~standard"?: never };

export interface Finished<T = unknown> extends wire.RunFinished {
  /** The answer as the run's `output` gives it, or else as plain JSON. Undefined if it has no schema. */
  output: T;
}

const isStandard = <T>(output: Output<T>): output is StandardSchemaV1<unknown, T> => "~standard" in output;

export function schemaJson(output?: Output): string | undefined {
  if (!output) return undefined;
  const schema = isStandard(output) ? jsonSchemaOf(output) : output;
  if (!schema) throw new TypeError("`output` gives no JSON Schema; give one in its place");
  return writeExactly(schema);
}

export async function typed<T>(finished: wire.RunFinished, output?: Output<T>): Promise<Finished<T>> {
  const given = finished.output_json ? parseExactly(finished.output_json) : undefined;
  if (given === undefined || !output || !isStandard(output)) return { ...finished, output: given as T };
  const checked = await output["~standard"].validate(given);
  if (checked.issues) throw new FermataError("aborted", "INVALID_OUTPUT", describe(checked.issues, "the answer"));
  return { ...finished, output: checked.value };
}
