//! Vulkan's heaps and their budgets, which need no logical device.
#![allow(unsafe_code)]

use ash::vk;
use wgpu::Adapter;
use wgpu::hal::api;

use super::{Memory, Native};

pub(super) struct Vulkan {
    /// Keeps the two handles below valid.
    _adapter: Adapter,
    instance: ash::Instance,
    device: vk::PhysicalDevice,
    has_vulkan_1_1: bool,
    has_budget: bool,
}

impl Vulkan {
    pub(super) fn new(adapter: Adapter) -> Option<Self> {
        // SAFETY: nothing is destroyed through the raw adapter, and it outlives the copied handles.
        let raw = unsafe { adapter.as_hal::<api::Vulkan>() }?;
        let shared = raw.shared_instance();
        let capabilities = raw.physical_device_capabilities();
        let has_vulkan_1_1 =
            shared.instance_api_version().min(capabilities.properties().api_version) >= vk::API_VERSION_1_1;
        // wgpu hides the extension on AMD's RADV driver, which has a fault in it.
        let has_budget = has_vulkan_1_1 && capabilities.supports_extension(ash::ext::memory_budget::NAME);
        let instance = shared.raw_instance().clone();
        let device = raw.raw_physical_device();
        drop(raw);
        Some(Self { _adapter: adapter, instance, device, has_vulkan_1_1, has_budget })
    }
}

impl Native for Vulkan {
    fn sources(&self) -> [&'static str; 2] {
        ["Vulkan heap", "Vulkan budget"]
    }

    /// The largest device-local heap. A smaller one is a window onto the same memory.
    fn memory(&self) -> Option<Memory> {
        // SAFETY: both handles are valid for as long as the adapter is.
        let properties = unsafe { self.instance.get_physical_device_memory_properties(self.device) };
        let heaps = properties.memory_heaps_as_slice().iter().enumerate();
        let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        let (place, heap) = local.max_by_key(|(_, heap)| heap.size)?;
        if !self.has_budget {
            return Some(Memory { total: heap.size, free: Err("the driver lacks VK_EXT_memory_budget") });
        }
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut chain = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: as above, and `has_budget` says that the call and the chained struct are supported.
        unsafe { self.instance.get_physical_device_memory_properties2(self.device, &mut chain) };
        Some(Memory {
            total: heap.size,
            free: Ok(budget.heap_budget[place].saturating_sub(budget.heap_usage[place])),
        })
    }

    fn uuid(&self) -> Option<[u8; 16]> {
        self.has_vulkan_1_1.then(|| {
            let mut ids = vk::PhysicalDeviceIDProperties::default();
            let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
            // SAFETY: the handles are valid, and the call and the chained struct are part of Vulkan 1.1.
            unsafe { self.instance.get_physical_device_properties2(self.device, &mut chain) };
            ids.device_uuid
        })
    }
}
