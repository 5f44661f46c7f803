/** Checks on the values of a parsed document. */

/** Why a document was refused. */
export class FilterError extends Error {
  override name = "FilterError";
}

export function fieldsOf(value: unknown): Record<string, unknown> {
  return typeof value === "object" && value !== null ? (value as Record<string, unknown>) : {};
}

export function isCount(value: unknown): value is number {
  return typeof value === "number" && Number.isSafeInteger(value) && value >= 0;
}

export function isWord(value: unknown): value is number {
  return isCount(value) && value < 2 ** 32;
}

export function ensure(condition: boolean, fault: string): asserts condition {
  if (!condition) throw new FilterError(fault);
}
