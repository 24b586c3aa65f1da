use super::*;
use crate::format::folded;
use crate::profile::Profile;
use crate::profile::ops::AGENT_WINDOW;

fn side(profiles: impl IntoIterator<Item = Profile>) -> Side {
    let mut runs = Runs::new(None);
    profiles.into_iter().for_each(|profile| runs.add(profile).unwrap());
    runs.finish()
}

fn profile(folded: &str) -> Profile {
    folded::read(folded.as_bytes()).unwrap()
}

/// Twenty functions of 5% each, on a machine whose speed drifts by up to `drift` from run to run.
fn noisy_run(random: &mut fastrand::Rng, drift: f64, slower_by: f64) -> Profile {
    let drift = 1.0 + 2.0 * drift * (random.f64() - 0.5);
    let line = |function| {
        let mean = 1e3 * drift * (0.05 + if function == 7 { slower_by } else { 0.0 });
        let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        format!("main;stage{};f{function} {:.0}\n", function / 5, mean + normal * mean.sqrt())
    };
    profile(&(0..20).map(line).collect::<String>())
}

fn trials(runs: usize, slower_by: f64, fail_above: f64) -> impl Iterator<Item = Comparison> {
    let mut random = fastrand::Rng::with_seed(1);
    // One run a side cannot show a drift, and `diff` says that its intervals leave that out.
    let drift = if runs == 1 { 0.0 } else { 0.04 };
    (0..200).map(move |_| {
        let [base, new] = [0.0, slower_by]
            .map(|slower_by| side((0..runs).map(|_| noisy_run(&mut random, drift, slower_by))));
        Comparison::new([&base, &new], None, Some(fail_above)).unwrap()
    })
}

#[test]
fn noise_fails_even_a_gate_of_zero_in_at_most_one_trial_of_twenty() {
    for runs in [1, 2, 5] {
        let failures = trials(runs, 0.0, 0.0).filter(|trial| trial.regressed).count();
        assert!(failures <= 10, "{failures} of 200 with {runs} runs");
    }
}

#[test]
fn a_regression_of_five_percent_ranks_first_and_fails_a_gate_of_two() {
    let is_caught = |trial: &Comparison| {
        let path = trial.functions[0].total.path.as_ref();
        trial.regressed && path.is_some_and(|path| path.functions == ["main", "stage1", "f7"])
    };
    let caught = trials(8, 0.05, 2.0).filter(is_caught).count();
    assert!(caught >= 190, "{caught} of 200");
}

#[test]
fn the_interval_of_repeated_runs_is_students() {
    let runs = |counts: [u32; 3]| side(counts.map(|count| profile(&format!("f {count}"))));
    let (base, new) = (runs([90_000, 100_000, 110_000]), runs([120_000, 130_000, 140_000]));
    let total = Comparison::new([&base, &new], None, None).unwrap().total.estimate;
    // From the tables: t(0.975, 4) = 2.776, times a standard error of 10 × √(2/3).
    let [low, high] = total.interval_percent.unwrap();
    assert!((low - 7.33).abs() < 0.01 && (high - 52.67).abs() < 0.01, "{total:?}");
}

#[test]
fn idle_windows_count_only_between_busy_ones() {
    let window = |count: i64| {
        let mut window =
            Profile { duration_nanos: 10_000_000_000, ..profile(&format!("f {count}")) };
        window.retain_samples(|_, _| count != 0);
        window.add_comment(AGENT_WINDOW);
        window
    };
    let (base, new) = (side([0, 300, 0, 300, 0, 0].map(window)), side([window(400)]));
    let comparison = Comparison::new([&base, &new], None, None).unwrap();
    assert_eq!((comparison.scale, comparison.base.seconds), (Scale::Time, 30.0));
    assert_eq!((comparison.total.estimate.base, comparison.total.estimate.new), (20.0, 40.0));
}
