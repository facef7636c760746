//! Every lesson is a test of its own expectations.

use emu_teach::{Lesson, Style};

use crate::{assert_has, run, words};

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
        let scenario = lesson.scenario(&[]).unwrap();
        let (change, _) = scenario.suggestion().expect("a suggestion");
        let [before, after] =
            [&[][..], &[change]].map(|changes| run(lesson.source(), changes).unwrap());
        assert!(!after.passed(), "{}", lesson.name());
        assert_ne!(words(&before.story().clone().bare()), words(&after.story().clone().bare()));
    }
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
