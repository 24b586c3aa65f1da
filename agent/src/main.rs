//! The `rootward` command.

fn main() -> std::process::ExitCode {
    rootward::run()
}
