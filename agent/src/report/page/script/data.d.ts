// What data.rs and ../listing.rs write.

interface Samples {
  title: string;
  durationNanos: number;
  hasSource: boolean;
  types: { name: string; unit: string; values: number[] }[];
  firstType: number;
  names: string[];
  shortNames: string[];
  kernelNames: number[];
  lostNames: number[];
  gaps: string | null;
  processLabels: string[];
  rootBy: string[];
  frames: { locationEnds: number[]; names: number[]; lines: number[]; instructions: number[] };
  stacks: { numbers: number[]; callees: number[]; calleeStarts: number[]; frameCount: number };
  labelSets: [string, string][][];
  sampleStacks: number[];
  sampleLabels: number[];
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
