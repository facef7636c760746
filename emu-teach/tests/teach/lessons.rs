//! Every lesson is a test of its own expectations.

use emu_teach::{Experiment, Lesson, Run, Style, Telling};

use crate::{assert_has, read, run, words};

#[test]
fn every_lesson_meets_its_expectations() {
    for lesson in Lesson::ALL {
        let run = run(lesson.source(), &[]).unwrap();
        assert!(run.passed(), "{}", run.story().text(&Style::default()));
        assert_has(&words(run.story()), &["expectations met."]);
    }
}

#[test]
fn every_suggestion_changes_what_happens() {
    for lesson in Lesson::ALL {
        let experiment = read(lesson.source(), &[]).unwrap();
        let change = &*experiment.suggestion().expect("a suggestion").change;
        let [before, after] =
            [&[][..], &[change]].map(|changes| run(lesson.source(), changes).unwrap());
        assert!(!after.passed(), "{}", lesson.name());
        let told = |run: &Run| words(&run.story().clone().bare()) + &run.results().json();
        assert_ne!(told(&before), told(&after));
    }
}

#[test]
fn every_suggestion_is_explained_and_its_explanation_holds() {
    let explore = |lesson: &Lesson, change: &str, sweep: &str| {
        let source = lesson.with(&[change.into()]).unwrap().explored();
        Experiment::new(&source, sweep.parse().ok())
            .unwrap()
            .run(Telling::default(), &|_| {})
            .unwrap()
    };
    for lesson in Lesson::ALL {
        let run =
            explore(lesson, &read(lesson.source(), &[]).unwrap().suggestion().unwrap().change, "");
        let text = words(run.story());
        assert!(
            run.passed() && text.ends_with(" met.") && !text.contains("without your change"),
            "{text}"
        );
    }
    let swept = explore(&Lesson::named("incast").unwrap(), "buffer=16MB", "hosts=3,5");
    assert!(swept.passed() && words(swept.story()).ends_with("without your change."));
    let run = explore(&Lesson::named("retries").unwrap(), "retry_cnt=1", "");
    assert!(run.passed());
    assert_has(
        &words(run.story()),
        &["retry_cnt 1.", "did not succeed: retry-exceeded", "without your change"],
    );
}

#[test]
fn every_lesson_fits_the_terminal() {
    for lesson in Lesson::ALL {
        let run = run(lesson.source(), &[]).unwrap();
        for columns in [60, 80, 100] {
            let mut style = Style::default();
            style.columns = columns;
            for line in run.story().text(&style).lines() {
                let (width, is_drawn) =
                    (line.chars().count(), line.ends_with(['│', '┤', '●', '┊']));
                assert!(
                    width == columns || width < columns && !is_drawn,
                    "{}: {line}",
                    lesson.name()
                );
            }
        }
    }
}

#[test]
fn every_lesson_file_is_listed() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/lessons")).unwrap();
    assert_eq!(files.count(), Lesson::ALL.len());
}

#[test]
fn with_no_loss_each_service_delivers_every_message() {
    let run = run(Lesson::named("rc-uc-ud").unwrap().source(), &["requester.faults="]).unwrap();
    let text = words(&run.story().clone().bare());
    assert_eq!(
        text.matches("completes with").count(),
        text.matches("posts SEND").count(),
        "{text}"
    );
}
