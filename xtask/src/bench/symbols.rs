//! Benchmark: symbols.

pub fn run(_rootward: &std::path::Path) -> anyhow::Result<String> {
    anyhow::bail!("not built yet")
}
