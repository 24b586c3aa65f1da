import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Spins, and tells from Java's own traces where it did. */
public final class Oracle {
    private static final ThreadMXBean CLOCK = ManagementFactory.getThreadMXBean();
    private static final Set<String> STACKS = ConcurrentHashMap.newKeySet();
    /** The calls that lead to burn, and the clock, may take the rest of the time. */
    private static final double SHARE = 0.98;
    /** So that a round of a scene takes a few milliseconds under -Xint too. */
    private static final long STEP = System.getProperty("java.vm.info").contains("interpreted") ? 4 : 1;
    private static final long PAUSE_NANOS = 10_000_000;
    static volatile boolean isTracing;
    /** The compiler cannot know that it is, and so keeps the loop, with a safepoint in it. */
    static long zero;

    private Oracle() {}

    public static void burn(long rounds) {
        if (isTracing) STACKS.add(describe(new Throwable().getStackTrace()));
        while (rounds > 0) rounds -= STEP + (rounds * rounds * rounds & zero);
    }

    /** From the root to the caller of burn, as `name@file:line` with `;` between. */
    private static String describe(StackTraceElement[] trace) {
        StringBuilder stack = new StringBuilder();
        for (int at = trace.length - 1; at > 0; at--) {
            String type = trace[at].getClassName();
            int cut = type.indexOf("$$Lambda") >= 0 ? type.indexOf("$$Lambda") + 8 : type.indexOf('/');
            type = cut < 0 ? type : type.substring(0, cut);
            String folder = type.substring(0, type.lastIndexOf('.') + 1).replace('.', '/');
            // JDK 8 makes up a file and a line for a class that has none.
            boolean hasFile = trace[at].getFileName() != null && !trace[at].getFileName().equals("<Unknown>");
            String file = hasFile ? folder + trace[at].getFileName() : "";
            int line = hasFile ? Math.max(0, trace[at].getLineNumber()) : 0;
            stack.append(type).append('.').append(trace[at].getMethodName()).append('@').append(file);
            stack.append(':').append(line).append(at > 1 ? ";" : "");
        }
        return stack.toString();
    }

    /**
     * Runs the scene for so much CPU time, after a first round in which it is traced. A thread's clock also runs
     * while a hypervisor holds its CPU back, and no timer fires then. So a very long round counts as the shortest.
     */
    static void repeat(double seconds, int runsPerRound, Runnable scene) {
        long left = (long) (seconds * 1e9);
        long shortest = left;
        long last = 0;
        for (isTracing = true; left > 0; isTracing = false) {
            for (int run = isTracing ? 1 : runsPerRound; run > 0; run--) scene.run();
            long took = CLOCK.getCurrentThreadCpuTime() - last;
            last += took;
            if (isTracing) continue;
            shortest = Math.min(shortest, took);
            left -= took > 2 * shortest + PAUSE_NANOS ? shortest : took;
        }
        for (String stack : STACKS) System.out.println("burned " + SHARE * seconds / STACKS.size() + " " + stack);
    }
}
