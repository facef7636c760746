//! Fault rules, for the parser and for a host that obeys them.

use std::time::Duration;

use emu_verbs::conformance::take_events;
use emu_verbs::*;

use super::*;

const NUMBER: &str = "([0-3]|0x[0-9a-f]{1,17}|18446744073709551615|4294967296|-1|1e30|1e-30|nan|)";

fn rule() -> impl Strategy<Value = String> {
    let time = format!("{NUMBER}(ns|us|µs|ms|s)|18446744073709549568s");
    let action = format!(
        "(drop|duplicate|reorder|corrupt|ecn)(={NUMBER}%)?|delay=({time})|stall|fatal=(qp|device)\
         |fail=ibv_(post_send|poll_cq|create_qp)|status={NUMBER}"
    );
    let filter = format!(
        "op=(send|write|read|ack|nak|cm|recv)|(qp|port|pipeline|errno)={NUMBER}|device=emu{NUMBER}\
         |(psn|nth)={NUMBER}(\\.\\.{NUMBER})?|time=({time})?\\.\\.({time})?|chance={NUMBER}%"
    );
    prop::string::string_regex(&format!("({action})(,({filter})){{0,2}}")).unwrap()
}

/// Any verb may fail under a rule.
fn work(simulation: &Simulation, context: &Context) -> Result<()> {
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
    let (qp, memory) =
        (pd.create_qp(&QpInit::new(Service::Rc, &cq))?, pd.register(9000, Access::FULL)?);
    qp.connect(&qp.endpoint())?;
    qp.post_receive(0, &[memory.sge(..)])?;
    for request in [SendRequest::send(1), SendRequest::read(2, memory.remote(0))] {
        qp.post_send(&request.sges(&[memory.sge(..)]))?;
    }
    simulation.run_for(Duration::from_secs(4));
    cq.poll().map(drop)
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn any_text_is_a_rule_that_reads_back_or_an_error_that_quotes_it(
        rule in rule(),
        (place, insertion) in (any::<Index>(), "[ ,=.%İ]?\\PC?"),
    ) {
        let mut text = rule;
        text.insert_str(text.floor_char_boundary(place.index(text.len() + 1)), &insertion);
        match text.parse::<FaultRule>() {
            Ok(rule) => prop_assert_eq!(rule.to_string().parse(), Ok(rule)),
            Err(error) => {
                let quotes = |part: &str| error.to_string().starts_with(&format!("{:?}", part.trim()));
                prop_assert!(text.to_lowercase().split(',').any(quotes), "{error}");
            }
        }
    }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn a_host_survives_any_rules_that_parse(texts in prop::collection::vec(rule(), 1..8)) {
        let simulation = Simulation::new(0);
        let host = simulation.add_host().unwrap();
        let context = host.open(0).unwrap();
        simulation.run_for(Duration::from_secs(3000));
        for rule in texts.iter().filter_map(|text| text.parse().ok()) {
            let added = host.add_faults(&[rule]);
            prop_assert!(matches!(added, Ok(()) | Err(Error::FaultPlace { .. })), "{added:?}");
        }
        let _ = work(&simulation, &context);
        let was_meant = texts.iter().any(|text| text.starts_with("fatal=device"));
        prop_assert!(was_meant || !take_events(&context).contains(&AsyncEvent::DeviceFatal));
    }
}
