use super::*;
use crate::format::folded;
use crate::profile::Profile;
use crate::profile::ops::AGENT_WINDOW;

fn side(profiles: impl IntoIterator<Item = Profile>) -> Side {
    let mut runs = Runs::new(Subject::default());
    profiles.into_iter().for_each(|profile| runs.add(profile).unwrap());
    runs.finish().unwrap()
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
    // From the tables: t(0.975, 4) = 2.776, times a standard error of 10 × √(2/3). On the logarithmic
    // scale that is √((0.1² + (10/130)²) / 3), and 130 × e^(2.776 × 0.0728) is 159.13.
    let [low, high] = total.interval_percent.unwrap();
    assert!((low - 7.33).abs() < 0.01 && (high - 59.13).abs() < 0.01, "{total:?}");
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

fn gate(base: &[&str], new: &[&str], limit: f64) -> Comparison {
    let [base, new] = [base, new].map(|runs| side(runs.iter().map(|run| profile(run))));
    Comparison::new([&base, &new], None, Some(limit)).unwrap()
}

/// One function on a machine whose speed is log-normal from run to run.
fn very_noisy_trials(
    runs: [usize; 2],
    sigma: f64,
    factor: f64,
    limit: f64,
) -> impl Iterator<Item = Comparison> {
    let mut random = fastrand::Rng::with_seed(2);
    std::iter::repeat_with(move || {
        let mut run = |factor: f64| {
            let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            profile(&format!("f {:.0}", 1e5 * factor * (sigma * normal).exp()))
        };
        let base = side((0..runs[0]).map(|_| run(1.0)));
        let new = side((0..runs[1]).map(|_| run(factor)));
        Comparison::new([&base, &new], None, Some(limit)).unwrap()
    })
}

#[test]
#[ignore = "needs 20,000 trials"]
fn heavy_noise_gives_false_alarms_and_false_passes_in_under_one_trial_of_twenty() {
    for (runs, sigma) in
        [([2, 2], 0.3), ([3, 3], 0.6), ([5, 5], 0.3), ([8, 3], 0.5), ([10, 10], 1.0)]
    {
        let alarms =
            very_noisy_trials(runs, sigma, 1.0, 0.0).take(2000).filter(|it| it.regressed).count();
        let passes = very_noisy_trials(runs, sigma, 1.51, 50.0)
            .take(2000)
            .filter(|it| it.verdict == Some(Verdict::Passed))
            .count();
        assert!(alarms < 100 && passes < 100, "{alarms} and {passes} of 2000: {runs:?}, {sigma}");
    }
}

#[test]
fn a_threefold_slowdown_never_passes_and_no_interval_goes_below_nothing() {
    for (runs, least_caught) in [(2, 40), (3, 280), (5, 390)] {
        let trials: Vec<_> = very_noisy_trials([runs; 2], 0.3, 3.0, 10.0).take(400).collect();
        for trial in &trials {
            assert_ne!(trial.verdict, Some(Verdict::Passed));
            assert!(trial.total.estimate.interval_percent.unwrap()[0] >= -100.0);
        }
        let caught = trials.iter().filter(|trial| trial.regressed).count();
        assert!(caught >= least_caught, "{caught} of 400 with {runs} runs");
    }
}

#[test]
fn as_many_runs_as_an_open_verdict_asks_for_decide_it() {
    let (base, new) = (["f 6000", "f 14000"], ["f 18000", "f 42000"]);
    let open = gate(&base, &new, 10.0);
    assert_eq!(open.verdict, Some(Verdict::Inconclusive));
    let pairs = open.runs_needed.unwrap().div_ceil(2) as usize;
    assert!((2..=4).contains(&pairs), "{pairs}");
    assert!(gate(&base.repeat(pairs), &new.repeat(pairs), 10.0).regressed);
}

#[test]
fn lost_samples_give_no_verdict_that_they_could_explain() {
    use Verdict::*;
    let (clean, lossy) = ("main;f 80000", "main;f 35000\n[lost: ring full] 45000");
    for (base, new, verdict) in [
        (clean, clean, Passed),
        (lossy, clean, Inconclusive),
        (clean, lossy, Inconclusive),
        (lossy, lossy, Inconclusive),
        (clean, "main;f 79000\n[lost: ring full] 1000", Passed),
        (lossy, "main;f 100000", Regressed),
        (clean, "main;f 35000\n[lost: ring full] 65000", Regressed),
        (clean, "main;f 30000\nmain;g 20000\n[lost: ring full] 30000", Regressed),
    ] {
        let comparison = gate(&[base], &[new], 10.0);
        assert_eq!(
            (comparison.verdict, comparison.runs_needed),
            (Some(verdict), None),
            "{base} to {new}"
        );
        assert!(comparison.functions.iter().all(|function| !function.name.contains("lost")));
    }
}

#[test]
fn a_gap_gives_no_verdict_that_it_could_explain() {
    const SECOND: i64 = 1_000_000_000;
    let window = |folded, seconds: i64, gap_seconds: i64| {
        let mut window = Profile { duration_nanos: seconds * SECOND, ..profile(folded) };
        window.add_comment(AGENT_WINDOW);
        window.add_gap(SECOND, (1 + gap_seconds) * SECOND);
        side([window])
    };
    // Each runs `f` and then `g` for five seconds, or as much of that as it saw.
    let (whole, first_half) = (window("f 50000\ng 50000", 10, 0), window("f 50000", 5, 5));
    let (short_gap, busier) =
        (window("f 50000\ng 50000", 10, 1), window("f 150000\ng 50000", 10, 0));
    for scale in [Scale::Run, Scale::Time, Scale::Share] {
        let verdict =
            |sides| Comparison::new(sides, Some(scale), Some(5.0)).unwrap().verdict.unwrap();
        assert_eq!(verdict([&whole, &whole]), Verdict::Passed);
        assert_eq!(verdict([&first_half, &whole]), Verdict::Inconclusive, "{scale:?}");
        assert_eq!(verdict([&whole, &first_half]), Verdict::Inconclusive, "{scale:?}");
        assert_eq!(verdict([&short_gap, &busier]), Verdict::Regressed, "{scale:?}");
    }
}

#[test]
fn the_function_that_changed_ranks_above_those_that_only_gather_it() {
    let first = |base, new| gate(&[base], &[new], 2.0).functions.remove(0).name;
    // More garbage keeps the collector's threads busier too.
    assert_eq!(
        first(
            "goexit;main;work 40000\ngoexit;mark 30000\ngoexit;sweep 20000",
            "goexit;main;work 80000\ngoexit;mark 60000\ngoexit;sweep 40000"
        ),
        "work"
    );
    let base = "start;main;a 10000\nstart;main;b 10000\nstart;main;c 10000";
    let slower = "start;main;a 21000\nstart;main;b 20000\nstart;main;c 20000";
    assert_eq!(first(base, slower), "main", "it makes all its calls twice");
    let [base, slower] = [base, slower].map(|text| format!("{text}\nstart;main;d 90000"));
    assert_eq!(gate(&[&base], &[&slower], 2.0).functions[0].name, "a");
}

#[test]
fn folded_nanoseconds_are_not_taken_for_samples() {
    let [base, new] = ["f 1000000000", "f 1030000000"].map(|text| side([profile(text)]));
    assert!(Comparison::new([&base, &new], None, Some(2.0)).is_err());
}
