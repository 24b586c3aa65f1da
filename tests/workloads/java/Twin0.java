/** Loaded over and over under four names of one length, so that each takes another's addresses. */
public final class Twin0 implements Runnable {
    @Override
    public void run() {
        for (int round = 0; round < 300; round++) step(round);
    }

    private static void step(int round) {
        // The compiler leaves out the branch that it has not seen, and deoptimizes when that comes.
        if (round == 0 || round > 280) Oracle.burn(400);
        else Oracle.burn(200);
    }
}
