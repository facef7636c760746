//! The tutorial's commands do what it says.

use spec_tests::harness::Lab;

const PAGE: &str = include_str!("../../../docs/tutorial.md");

fn blocks(language: &str) -> Vec<&'static str> {
    PAGE.split("```").filter_map(|block| block.strip_prefix(language)).map(str::trim).collect()
}

#[test]
fn it_fails_is_explained_and_then_passes() {
    let lab = Lab::new().with_sleep_until_listening();
    let [failing, show, mended] = blocks("sh\n")[..] else { panic!("it has three commands") };
    let [by_program, by_device] = blocks("text\n")[..] else { panic!("it quotes two outputs") };
    // The QP's number depends on which process came first.
    let said: Vec<_> = by_device.lines().filter_map(|line| line.rsplit(": ").next()).collect();
    lab.spawn_shell(failing).wait().says(&said).says(&[by_program]);
    lab.spawn_shell(show).wait().prints("NAK Invalid Request");
    lab.spawn_shell(mended).wait().success().prints("1000 iters");
}
