//! Progress bars, which are drawn only on a terminal.

use indicatif::{ProgressBar, ProgressStyle};

pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::no_length().with_style(style)
}

/// `name` is given a function to tell how many are done, and of how many.
pub fn while_naming<T>(name: impl FnOnce(&dyn Fn(usize, usize)) -> T) -> T {
    let bar = bar("Naming frames {bar:30} {pos}/{len}");
    let named = name(&|done, all| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    named
}
