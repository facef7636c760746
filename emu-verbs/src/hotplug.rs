//! Unplugging devices, and plugging them in.

use std::time::Duration;

use emu_transport::device::host_client::{Answer, Order};
use emu_transport::shared::view::Presence;

use crate::host_builder::check_name;
use crate::{Device, Error, Host, Result};

/// How often [`Device::await_removal`] looks.
const REMOVAL_CHECK: Duration = Duration::from_millis(5);

impl Device {
    fn presence(&self) -> Presence {
        let plug = &self.host.host_client.view().snapshot().plugs[self.index];
        if plug.serial == self.plug.serial { plug.presence } else { Presence::Absent }
    }

    /// Whether it is still plugged in.
    pub fn is_present(&self) -> bool {
        self.presence() == Presence::Present
    }

    /// Its place in its host, which a later device may take.
    #[doc(hidden)]
    pub fn place(&self) -> usize {
        self.index
    }

    /// The index that Linux would give it, which no later device has.
    #[doc(hidden)]
    pub fn serial(&self) -> u32 {
        self.plug.serial
    }

    /// Unplugs it, as `rdma link del` does. Its identifiers get
    /// [`CmEvent::DeviceRemoval`](crate::CmEvent::DeviceRemoval), and its open contexts
    /// [`AsyncEvent::DeviceFatal`](crate::AsyncEvent::DeviceFatal). Their work never completes.
    ///
    /// ```
    /// use std::time::Duration;
    /// use emu_verbs::{AsyncEvent, Host};
    ///
    /// let host = Host::start()?;
    /// let context = host.open(0)?;
    /// context.device().unplug()?;
    /// assert_eq!(context.wait_event(Duration::from_secs(60))?, AsyncEvent::DeviceFatal);
    /// assert!(host.devices().is_empty() && context.alloc_pd().is_err());
    /// host.plug("other0", "lo")?.open()?.alloc_pd()?;
    /// # Ok::<(), emu_verbs::Error>(())
    /// ```
    pub fn unplug(&self) -> Result<()> {
        let unplug = || self.host.host_client.order(Order::Unplug(self.index));
        match self.is_present() && unplug()? == Answer::Done {
            true => Ok(()),
            false => Err(Error::Unplugged),
        }
    }

    /// Waits for the contexts to be closed that keep an unplugged Soft-RoCE device alive.
    #[doc(hidden)]
    pub fn await_removal(&self) {
        let client = &self.host.host_client;
        // A host that has ended answers nothing, and changes nothing more.
        while self.presence() == Presence::Leaving && client.order(Order::Listeners).is_ok() {
            client.runtime().sleep(REMOVAL_CHECK);
        }
    }
}

impl Host {
    /// Plugs a device in, as `rdma link add` does. It takes the place of the first that has been
    /// unplugged from this network interface, and has its profile and addresses.
    pub fn plug(&self, name: &str, interface: &str) -> Result<Device> {
        check_name(name, [].into_iter())?;
        let mut places = self.places();
        places
            .retain(|device| device.ports().iter().any(|port| port.interface_name() == interface));
        let free = places.iter().find(|device| device.presence() == Presence::Absent);
        let taken = || Error::NoPlace { name: name.into(), interface: interface.into() };
        let index = match free {
            Some(device) => device.index,
            None if places.is_empty() => return Err(Error::NoInterface(interface.into())),
            None => return Err(taken()),
        };
        match self.0.host_client.order(Order::Plug(index, name.into()))? {
            Answer::Done => Ok(self.places().swap_remove(index)),
            _ => Err(taken()),
        }
    }
}
