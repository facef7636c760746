//! The tutorial's commands do what it says.

use spec_tests::harness::Lab;

const PAGE: &str = include_str!("../../../docs/tutorial.md");

fn blocks(language: &str) -> Vec<&'static str> {
    PAGE.split("```").filter_map(|block| block.strip_prefix(language)).map(str::trim).collect()
}

#[test]
fn it_fails_is_explained_and_then_passes() {
    let lab = Lab::new();
    let [failing, show, mended] = blocks("sh\n")[..] else { panic!("it has three commands") };
    // The QP's number depends on which process came first.
    let quoted = blocks("text\n").into_iter().flat_map(str::lines);
    let said: Vec<_> = quoted.map(|line| line.rsplit(": ").next().unwrap()).collect();
    lab.spawn_shell(failing).wait().says(&said);
    lab.spawn_shell(show).wait().prints("NAK Invalid Request");
    lab.spawn_shell(mended).wait().success().prints("1000 iters");
}
