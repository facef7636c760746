//! The variables that tell scripts, Open MPI and MPICH about the nodes.

use std::ffi::OsString;
use std::{env, fs, io};

use emu_core::cluster::Node;
use emu_transport::os::cluster;

use super::on;
use crate::loader::DEFAULT_PATH;
use crate::run::environment::Variables;

/// Writes the host files, and returns the variables. What the user has set for a launcher stays.
pub fn prepare(nodes: u8) -> io::Result<Variables> {
    let each = |format: fn(Node) -> String| Node::all(nodes).map(format).collect::<Vec<_>>();
    let [open_mpi, mpich] = ["hosts.open-mpi", "hosts.mpich"].map(cluster::path);
    fs::write(&open_mpi, each(|node| format!("{node} slots=1\n")).concat())?;
    fs::write(&mpich, each(|node| format!("{node}\n")).concat())?;
    let defaults: [(&str, OsString); 17] = [
        // Open MPI warns if it can find no shell.
        ("SHELL", "/bin/sh".into()),
        // Open MPI 4. The nodes share the machine's cores, so no rank may be bound or spin.
        ("OMPI_MCA_plm_rsh_agent", on::as_ssh().into()),
        ("OMPI_MCA_orte_default_hostfile", open_mpi.clone().into()),
        ("OMPI_MCA_rmaps_base_mapping_policy", "node".into()),
        ("OMPI_MCA_rmaps_base_oversubscribe", "1".into()),
        ("OMPI_MCA_hwloc_base_binding_policy", "none".into()),
        ("OMPI_MCA_mpi_yield_when_idle", "1".into()),
        ("OMPI_MCA_orte_tmpdir_base", "/dev/shm".into()),
        // Debian's own file says ^ucx, which leaves only TCP.
        ("OMPI_MCA_pml", "^".into()),
        // Open MPI 5
        ("PRTE_MCA_plm_ssh_agent", on::as_ssh().into()),
        ("PRTE_MCA_prte_default_hostfile", open_mpi.into()),
        ("PRTE_MCA_rmaps_default_mapping_policy", "node:oversubscribe".into()),
        ("PRTE_MCA_hwloc_default_binding_policy", "none".into()),
        ("PRTE_MCA_prte_tmpdir_base", "/dev/shm".into()),
        // MPICH
        ("HYDRA_LAUNCHER", "ssh".into()),
        ("HYDRA_LAUNCHER_EXEC", on::as_ssh().into()),
        ("HYDRA_HOST_FILE", mpich.into()),
    ];
    let mut path = OsString::from(cluster::path("bin"));
    path.extend([":".into(), env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())]);
    let always =
        [("PATH", path), ("RDMA_EMU_NODES", each(|node| node.to_string()).join(" ").into())];
    let unset = defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none());
    Ok(unset.chain(always).map(|(name, value)| (name.into(), value)).collect())
}
