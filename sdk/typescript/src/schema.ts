// What the SDK needs of any Standard Schema.

import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";

export function jsonSchemaOf(schema?: StandardSchemaV1): object | undefined {
  const converter = (schema as Partial<StandardJSONSchemaV1> | undefined)?.["~standard"]?.jsonSchema;
  // Zod would throw at a bigint, which is how long numbers stay exact.
  return converter?.input({ target: "draft-2020-12", libraryOptions: { unrepresentable: "any" } });
}

/** `whole` names the value itself. */
export function describe(issues: readonly StandardSchemaV1.Issue[], whole: string): string {
  const path = (issue: StandardSchemaV1.Issue) =>
    issue.path?.map((it) => String(typeof it === "object" ? it.key : it)).join(".");
  return issues.map((issue) => `${path(issue) || whole}: ${issue.message}`).join("; ");
}
