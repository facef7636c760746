//! Has the C compiler check every size, offset and constant against the system's headers.
//!
//! To check another release of rdma-core, name its include directory in `CPATH`.

use super::TOPICS;
use std::collections::HashSet;
use std::process::Command;

const INCLUDES: &str = "
#include <infiniband/verbs.h>
#include <infiniband/sa.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>
";

/// The only names that the headers may lack: those that came after rdma-core 44.
const NEWER: &[&str] = &[
    "active_speed_ex",
    "alloc_buf",
    "alloc_dmah",
    "dealloc_dmah",
    "dm_export_dmabuf_fd",
    "free_buf",
    "ibv_mr_init_attr",
    "reg_mr_ex",
    "wr_flush",
    "IB_UVERBS_DEVICE_ATOMIC_WRITE",
    "IB_UVERBS_DEVICE_FLUSH_GLOBAL",
    "IB_UVERBS_DEVICE_FLUSH_PERSISTENT",
    "IBV_ACCESS_FLUSH_GLOBAL",
    "IBV_ACCESS_FLUSH_PERSISTENT",
    "IBV_EVENT_DEVICE_SPEED_CHANGE",
    "IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC",
    "IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES",
    "IBV_QUERY_QP_DATA_IN_ORDER_DEVICE_ONLY",
    "IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS",
    "IBV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG",
    "IBV_REG_MR_MASK_ADDR",
    "IBV_REG_MR_MASK_BUF",
    "IBV_REG_MR_MASK_FD",
    "IBV_REG_MR_MASK_FD_OFFSET",
    "IBV_REG_MR_MASK_IOVA",
    "IBV_WR_FLUSH",
    "IBV_WC_FLUSH",
    "IBV_QP_EX_WITH_FLUSH",
    "IBV_ODP_SUPPORT_FLUSH",
    "IBV_ODP_SUPPORT_ATOMIC_WRITE",
];

/// One file of declarations.
pub struct Topic {
    pub name: &'static str,
    pub layouts: &'static [Layout],
    pub constants: &'static [(&'static str, i64)],
}

/// A struct or union as Rust lays it out.
pub struct Layout {
    pub name: &'static str,
    /// For a type with no name in C: the type around it, then the members that lead to it.
    pub within: &'static [&'static str],
    pub size: usize,
    pub align: usize,
    pub fields: &'static [Field],
}

pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
}

impl Layout {
    fn c_type(&self) -> String {
        match self.within {
            [] => self.name.to_owned(),
            [outer, members @ ..] => format!("__typeof__((({outer} *)0)->{})", members.join(".")),
        }
    }

    /// C expressions that are true if the layouts agree, given the fields that C lacks.
    ///
    /// Those are at one end of the struct, or the offsets of the others will not match.
    fn claims(&self, absent: &HashSet<&str>) -> Vec<String> {
        let c_type = self.c_type();
        let shared: Vec<_> = self.fields.iter().filter(|f| !absent.contains(f.name)).collect();
        let start = shared[0].offset;
        let size = match shared[shared.len() - 1] {
            _ if shared.len() == self.fields.len() => self.size,
            last => (last.offset + last.size - start).next_multiple_of(self.align),
        };
        let mut claims = vec![
            format!("sizeof({c_type}) == {size}"),
            format!("_Alignof({c_type}) == {}", self.align),
        ];
        for field in shared {
            let name = field.name.trim_start_matches("r#");
            claims.push(format!("offsetof({c_type}, {name}) == {}", field.offset - start));
            claims.push(format!("sizeof((({c_type} *)0)->{name}) == {}", field.size));
        }
        claims
    }
}

/// Runs the C compiler on the headers followed by `source`, for its output or its complaints.
fn cc(topic: &str, flags: &[&str], source: &str) -> Result<String, String> {
    // These two headers define some of the same names.
    let cm = if topic == "rdmacm" { "rdma_cma" } else { "rdma_user_cm" };
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, format!("{INCLUDES}#include <rdma/{cm}.h>\n{source}")).unwrap();
    let output = Command::new("cc").args(flags).arg(file.path()).output().expect("cannot run cc");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn check(topic: &str, claims: &[String]) -> Result<String, String> {
    let lines: Vec<_> = claims.iter().map(|c| format!("_Static_assert({c}, \"{c}\");")).collect();
    cc(topic, &["-fsyntax-only"], &lines.join("\n"))
}

#[test]
fn every_type_and_constant_matches_the_system_header() {
    let header =
        cc("", &["-E"], "").unwrap_or_else(|error| panic!("install libibverbs-dev: {error}"));
    let words: HashSet<_> = header.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let mut absent: HashSet<_> = NEWER.iter().copied().filter(|n| !words.contains(n)).collect();
    println!("newer than these headers: {absent:?}");
    absent.insert("_padding");

    let is_known = |layout: &&Layout| !absent.contains(layout.name.trim_start_matches("struct "));
    for Topic { name: topic, layouts, constants } in TOPICS {
        let types = layouts.iter().filter(is_known).flat_map(|layout| layout.claims(&absent));
        let constants = constants.iter().filter(|(name, _)| !absent.contains(name));
        let claims: Vec<_> =
            types.chain(constants.map(|(name, value)| format!("{name} == {value}"))).collect();
        check(topic, &claims).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn a_wrong_layout_is_noticed() {
    let fields = &[
        Field { name: "addr", offset: 0, size: 8 },
        Field { name: "lkey", offset: 8, size: 4 },
        Field { name: "length", offset: 12, size: 4 },
    ];
    let swapped = Layout { name: "struct ibv_sge", within: &[], size: 16, align: 8, fields };
    let complaint = check("", &swapped.claims(&HashSet::new())).unwrap_err();
    assert!(complaint.contains("offsetof(struct ibv_sge, lkey) == 8"), "{complaint}");
}
