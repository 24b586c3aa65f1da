// What the Rust files beside this folder, ../listing.rs and cli/view/chart.rs write.

/** Each part is gzipped, in base64. */
interface Packed {
  samples: string;
  numbers: string;
  listings: string;
}

/** A list in `Packed.numbers`. */
interface Column {
  offset: number;
  count: number;
  step: number;
  isDeltas: boolean;
}

interface Samples {
  title: string;
  startSeconds: number;
  /** From the start to the end, gaps included. */
  spanNanos: number;
  /** The parts of that span which are no pause, from the start. */
  recordedNanos: [from: number, to: number][];
  durationNanos: number;
  isDifference: boolean;
  hasBase: boolean;
  hasSource: boolean;
  types: SampleType[];
  firstType: number;
  names: string[];
  shortNames: string[];
  lostNames: number[];
  /** For the end of the summary. */
  notes: string[];
  processLabels: string[];
  rootBy: string[];
  frameKinds: string[];
  frames: {
    locationEnds: number[];
    names: number[];
    kinds: number[];
    lineNumbers: number[];
    lines: number[];
    instructions: number[];
  };
  stacks: { numbers: Column; callees: number[]; calleeStarts: number[]; frameCount: number };
  labelSets: [string, string][][];
  sampleStacks: Column;
  sampleLabels: Column;
  sampleWakers: Column;
  wakers: [stack: number, labels: number][];
  /** Each thread as one of its sets of labels. None if the profile has no times. */
  threads: number[];
  setThreads: number[];
}

interface SampleType {
  name: string;
  unit: string;
  isGauge: boolean;
  /** What the base of a difference is still to be multiplied by. */
  baseFactor: number;
  /** The types of which it is the sum, in place of values of its own. */
  parts: number[];
  values: Column;
  /** In the order of threads, and then of time, in nanoseconds from the profile's start. */
  times: {
    threadEnds: number[];
    samples: Column;
    starts: Column;
    lengths: Column;
    amounts: Column;
  } | null;
}

interface Listing {
  files: { file: string; problem: string | null; lines: TextRow[] }[];
  code: { binary: string; inside: string | null; blocks: Block[] }[];
  code_problems: string[];
}

interface TextRow {
  line: number;
  text: string;
  key?: number;
}

interface Block {
  file: string;
  line: number;
  text: string;
  instructions: { address: string; text: string; inlined?: string; key?: number }[];
}

/** The agent's history. Times are seconds since the epoch. */
interface Chart {
  windows: number;
  /** The others are estimated from their neighbours. */
  windowsRead: number;
  whole: [from: number, to: number];
  span: [from: number, to: number];
  type: string;
  unit: string;
  isGauge: boolean;
  /** For each column, the cost per second or a gauge's mean. The last may be all others, unnamed. */
  series: { name: string | null; values: number[] }[];
  /** The same for the costliest window of each column. Null where nothing was recorded. */
  peaks: (number | null)[];
}
