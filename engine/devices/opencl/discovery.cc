#include "engine/devices/opencl/discovery.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/devices/opencl/api.h"
#include "kernels/tasks.h"

namespace parityd {
namespace {

constexpr cl_uint kIntelVendorId = 0x8086;

DeviceInfo::Type ConvertDeviceType(cl_device_type type) {
  if ((type & CL_DEVICE_TYPE_GPU) != 0) return DeviceInfo::Type::kGpu;
  return (type & CL_DEVICE_TYPE_CPU) != 0 ? DeviceInfo::Type::kCpu : DeviceInfo::Type::kOther;
}

std::string GetUnusableReason(const cl::Device& device, const DeviceInfo& info) {
  if (device.getInfo<CL_DEVICE_AVAILABLE>() == CL_FALSE) return "CL_DEVICE_AVAILABLE is false";
  if (device.getInfo<CL_DEVICE_COMPILER_AVAILABLE>() == CL_FALSE)
    return "CL_DEVICE_COMPILER_AVAILABLE is false";
  if (device.getInfo<CL_DEVICE_ENDIAN_LITTLE>() == CL_FALSE)
    return "CL_DEVICE_ENDIAN_LITTLE is false";
  if (info.max_work_group_size < kernel::kGroupSize) {
    return absl::StrFormat("CL_DEVICE_MAX_WORK_GROUP_SIZE is %d; expected at least %d",
                           info.max_work_group_size, kernel::kGroupSize);
  }
  return "";
}

template <typename T>
T QueryDevice(const cl::Device& device, cl_device_info name) {
  T value{};
  device.getInfo(name, &value);
  return value;
}

std::string FormatPciAddress(const cl_device_pci_bus_info_khr& pci) {
  return absl::StrFormat("%04x:%02x:%02x.%x", pci.pci_domain, pci.pci_bus, pci.pci_device,
                         pci.pci_function);
}

// ROCm has neither cl_khr_device_uuid nor cl_khr_pci_bus_info. This query reports no PCI domain.
std::string QueryAmdPciAddress(const cl::Device& device) {
  const auto pcie = QueryDevice<cl_device_topology_amd>(device, CL_DEVICE_TOPOLOGY_AMD).pcie;
  if (pcie.type != CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD) return "";
  return FormatPciAddress({.pci_bus = static_cast<uint8_t>(pcie.bus),
                           .pci_device = static_cast<uint8_t>(pcie.device),
                           .pci_function = static_cast<uint8_t>(pcie.function)});
}

FoundDevice DescribeDevice(const cl::Device& device, const std::string& platform) {
  FoundDevice found{
      .handle = device(),
      .info = {.name = std::string(absl::StripAsciiWhitespace(device.getInfo<CL_DEVICE_NAME>())),
               .vendor = device.getInfo<CL_DEVICE_VENDOR>(),
               .type = ConvertDeviceType(device.getInfo<CL_DEVICE_TYPE>()),
               .platform = platform,
               .opencl_version = device.getInfo<CL_DEVICE_VERSION>(),
               .driver_version = device.getInfo<CL_DRIVER_VERSION>(),
               .compute_units = device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>(),
               .memory_bytes = device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>(),
               .max_allocation_bytes = device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>(),
               .local_memory_bytes = device.getInfo<CL_DEVICE_LOCAL_MEM_SIZE>(),
               .max_work_group_size = device.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>()}};
  found.unusable_reason = GetUnusableReason(device, found.info);
  found.performance_score =
      1.0 * found.info.compute_units * device.getInfo<CL_DEVICE_MAX_CLOCK_FREQUENCY>();

  const std::string extensions = device.getInfo<CL_DEVICE_EXTENSIONS>();
  if (absl::StrContains(extensions, "cl_khr_device_uuid")) {
    const auto uuid = QueryDevice<std::array<char, CL_UUID_SIZE_KHR>>(device, CL_DEVICE_UUID_KHR);
    if (uuid != decltype(uuid){}) found.uuid.assign(uuid.begin(), uuid.end());
  }
  for (const char* name : {"cl_khr_device_uuid", "cl_khr_external_memory_opaque_fd"}) {
    if (!absl::StrContains(extensions, name)) found.info.missing_import_extension = name;
  }
  if (absl::StrContains(extensions, "cl_khr_pci_bus_info")) {
    found.pci_address = FormatPciAddress(
        QueryDevice<cl_device_pci_bus_info_khr>(device, CL_DEVICE_PCI_BUS_INFO_KHR));
  } else if (absl::StrContains(extensions, "cl_amd_device_attribute_query")) {
    found.pci_address = QueryAmdPciAddress(device);
  }
  found.has_unified_memory = found.info.type == DeviceInfo::Type::kCpu ||
                             device.getInfo<CL_DEVICE_HOST_UNIFIED_MEMORY>() == CL_TRUE;
  found.copies_host_pointers =
      device.getInfo<CL_DEVICE_VENDOR_ID>() == kIntelVendorId && !found.has_unified_memory;
  if (absl::StrContains(extensions, "cl_nv_device_attribute_query")) {
    found.nvidia_generation = QueryDevice<cl_uint>(device, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV);
  }
  return found;
}

// Within one platform, equal PCI addresses prove nothing: partitions of one card share an address,
// and CL_DEVICE_TOPOLOGY_AMD omits the domain.
bool IsSameDevice(const FoundDevice& a, const FoundDevice& b) {
  if (a.handle != nullptr && a.handle == b.handle) return true;
  if (!a.uuid.empty() && a.uuid == b.uuid) return true;
  return a.info.platform != b.info.platform && !a.pci_address.empty() &&
         a.pci_address == b.pci_address;
}

}  // namespace

std::vector<FoundDevice> MergeAndRank(std::vector<FoundDevice> devices) {
  std::vector<FoundDevice> merged;
  for (FoundDevice& device : devices) {
    const auto duplicate =
        std::ranges::find_if(merged, [&](auto& kept) { return IsSameDevice(kept, device); });
    if (duplicate == merged.end()) {
      merged.push_back(std::move(device));
    } else if (!duplicate->unusable_reason.empty() && device.unusable_reason.empty()) {
      *duplicate = std::move(device);
    }
  }
  std::ranges::stable_sort(merged, {}, [](const FoundDevice& device) {
    return std::pair(!device.info.is_gpu(), -device.performance_score);
  });
  for (size_t i = 0; i < merged.size(); ++i) merged[i].info.id = absl::StrCat("opencl:", i);
  return merged;
}

DiscoveryResult FindOpenClDevices() {
  DiscoveryResult result;
  const auto try_query = [&](std::string_view subject, auto query) {
    try {
      query();
    } catch (const cl::Error& error) {
      if (error.err() == CL_PLATFORM_NOT_FOUND_KHR) return;
      result.failures.emplace_back(ConvertOpenClError(error, subject).message());
    }
  };
  std::vector<cl::Platform> platforms;
  try_query("the OpenCL loader", [&] { cl::Platform::get(&platforms); });
  for (const cl::Platform& platform : platforms) {
    std::string name = "an unnamed platform";
    std::vector<cl::Device> devices;
    try_query(name, [&] { name = platform.getInfo<CL_PLATFORM_NAME>(); });
    try_query(name, [&] { platform.getDevices(CL_DEVICE_TYPE_ALL, &devices); });
    result.platforms.push_back(name);
    for (const cl::Device& device : devices) {
      try_query(name, [&] { result.devices.push_back(DescribeDevice(device, name)); });
    }
  }
  result.devices = MergeAndRank(std::move(result.devices));
  return result;
}

}  // namespace parityd
