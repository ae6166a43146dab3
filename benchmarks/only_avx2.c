// Preloaded, this hides AVX-512, VNNI and AMX from a process. ONNX Runtime has no switch for that.
// It needs Linux on a processor with the `cpuid_fault` flag: CPUID then traps, and is answered here.

#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CPUID_OPCODE = 0xA20F, FEATURE_LEAF = 7 };

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *details, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (*(unsigned short *)registers[REG_RIP] != CPUID_OPCODE) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == FEATURE_LEAF && subleaf == 0) {
        b &= bit_AVX2 | bit_BMI | bit_BMI2 | bit_ADX | bit_FSGSBASE;
        c = d = 0;
    } else if (leaf == FEATURE_LEAF) {
        a = b = c = d = 0;
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0)) {
        perror("CPUID cannot be trapped");
        _exit(1);
    }
}
