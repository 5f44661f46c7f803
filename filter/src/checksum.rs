//! A quick checksum of a filter's counts. Logs hold it, so its arithmetic is part of their format.

/// The leading fraction bits of the square roots of eight primes, made odd.
const FACTORS: [u64; 8] = [
    0x6a09_e667_f3bc_c909,
    0xbb67_ae85_84ca_a73b,
    0x3c6e_f372_fe94_f82b,
    0xa54f_f53a_5f1d_36f1,
    0x510e_527f_ade6_82d1,
    0x9b05_688c_2b3e_6c1f,
    0x1f83_d9ab_fb41_bd6b,
    0x5be0_cd19_137e_2179,
];
const MIXER: u64 = 0xd6e8_feb8_6659_fd93;

#[derive(Default)]
pub(crate) struct Checksum(u64);

impl Checksum {
    /// Takes in one group of counts, such as a layer's. The products do not depend on each other,
    /// so a whole group costs about as much as one count.
    #[inline(always)]
    pub fn add<const COUNT: usize>(&mut self, counts: [u64; COUNT]) {
        const { assert!(COUNT <= FACTORS.len()) };
        let products = counts.into_iter().zip(FACTORS).map(|(count, by)| count.wrapping_mul(by));
        let sum = self.0.wrapping_add(products.fold(MIXER, u64::wrapping_add));
        self.0 = (sum ^ (sum >> 32)).wrapping_mul(MIXER);
    }

    pub fn finish(self) -> u32 {
        (self.0 >> 32) as u32
    }
}
