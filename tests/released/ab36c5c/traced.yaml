instances: {server: {}}
workload: {trace: trace.csv}
